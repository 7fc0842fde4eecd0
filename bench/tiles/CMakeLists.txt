add_executable(bench_tiles main.cpp matmul.cpp fused.cpp tracing.cpp)
target_link_libraries(bench_tiles PRIVATE interlock_runtime ${CMAKE_DL_LIBS})
