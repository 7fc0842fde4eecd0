file(GLOB_RECURSE present CONFIGURE_DEPENDS *.cpp)
if(present)
  interlock_module(lower USES kernel)
endif()
