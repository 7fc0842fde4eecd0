# What a wheel holds besides the Python sources: the module, the command and the shared libraries that they load.

# RPATH, unlike RUNPATH, also serves the bundled libraries' own dependencies.
target_link_options(interlock_python PRIVATE LINKER:--disable-new-dtags)
set_property(TARGET interlock_command APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
set_target_properties(interlock_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(interlock_command PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")

install(TARGETS interlock_python interlock_command RUNTIME_DEPENDENCY_SET needed
        LIBRARY DESTINATION interlock COMPONENT python
        RUNTIME DESTINATION interlock/bin COMPONENT python)
# Every Linux system has the excluded ones, and a process must not hold two copies of them.
install(RUNTIME_DEPENDENCY_SET needed DESTINATION interlock/lib COMPONENT python
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
