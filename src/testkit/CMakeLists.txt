interlock_module(testkit INTERNAL USES runtime compute algorithms formats lower prove report)

# The programs in scripts/ are carried in the command as string literals, so that it needs no file beside it.
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/scripts" scripts/*.py scripts/*.c)
foreach(script IN LISTS scripts)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/${script})
  file(READ scripts/${script} text)
  file(CONFIGURE OUTPUT ${script}.inc CONTENT "R\"script(@text@)script\"" @ONLY)
endforeach()
target_include_directories(interlock_testkit PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
