add_executable(example_tiles matmul_add.cpp)
target_link_libraries(example_tiles PRIVATE interlock::interlock)
