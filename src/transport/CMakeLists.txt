find_path(SODIUM_INCLUDE_DIR sodium.h)
find_library(SODIUM_LIBRARY sodium)
if(NOT SODIUM_INCLUDE_DIR OR NOT SODIUM_LIBRARY)
  message(FATAL_ERROR "Interlock needs libsodium. On Debian or Ubuntu: apt-get install libsodium-dev")
endif()

interlock_module(transport USES support trace LINKS ${SODIUM_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(interlock_transport SYSTEM PRIVATE ${SODIUM_INCLUDE_DIR})

# Only libfabric's headers are needed: the library is loaded at run time, and only when asked for.
option(INTERLOCK_LIBFABRIC "Support libfabric rails, if its headers are found" ON)
find_path(LIBFABRIC_INCLUDE_DIR rdma/fabric.h)
if(INTERLOCK_LIBFABRIC AND LIBFABRIC_INCLUDE_DIR)
  target_include_directories(interlock_transport SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIR})
  list(APPEND unused fabric/absent.cpp)
else()
  list(APPEND unused fabric/library.cpp fabric/endpoint.cpp fabric/fabric_stream.cpp fabric/fabric_driver.cpp)
endif()
set_source_files_properties(${unused} PROPERTIES HEADER_FILE_ONLY ON)
