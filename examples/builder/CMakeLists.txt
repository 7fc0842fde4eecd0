add_executable(example_builder shift.cpp)
target_link_libraries(example_builder PRIVATE interlock::interlock)
