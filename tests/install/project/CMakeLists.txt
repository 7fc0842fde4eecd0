# A user's project, built against an installed Interlock.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)
find_package(interlock 0.1 REQUIRED)
add_executable(all_reduce all_reduce.cpp)
target_link_libraries(all_reduce PRIVATE interlock::interlock)
