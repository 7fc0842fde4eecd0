find_path(SODIUM_INCLUDE_DIR sodium.h)
find_library(SODIUM_LIBRARY sodium)
if(NOT SODIUM_INCLUDE_DIR OR NOT SODIUM_LIBRARY)
  message(FATAL_ERROR "Interlock needs libsodium. On Debian or Ubuntu: apt-get install libsodium-dev")
endif()

interlock_module(transport USES support trace LINKS ${SODIUM_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(interlock_transport SYSTEM PRIVATE ${SODIUM_INCLUDE_DIR})
