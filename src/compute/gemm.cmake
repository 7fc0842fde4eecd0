# oneDNN is loaded at the first matmul, so nothing of it is needed to build.
target_link_libraries(interlock_compute PUBLIC ${CMAKE_DL_LIBS})
# Their loops are left to the compiler's vectoriser, which g++ applies in full only at -O3.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  set_source_files_properties(convert.cpp gemm.cpp PROPERTIES COMPILE_OPTIONS -O3)
endif()
