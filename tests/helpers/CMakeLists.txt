file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(interlock_test_helpers STATIC ${sources})
target_include_directories(interlock_test_helpers PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(interlock_test_helpers PUBLIC interlock_support GTest::gmock GTest::gtest)
target_compile_options(interlock_test_helpers PRIVATE -O0)
set_source_files_properties(paths.cpp PROPERTIES COMPILE_DEFINITIONS
                            "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";BINARY_DIR=\"${PROJECT_BINARY_DIR}\"")
