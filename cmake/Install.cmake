# `cmake --install`: the command, the library and its headers, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/interlock")

install(TARGETS interlock_command)
install(TARGETS interlock EXPORT interlock)
install(DIRECTORY include/interlock DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT interlock NAMESPACE interlock:: FILE interlockConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(interlockConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/interlockConfigVersion.cmake" DESTINATION "${package_folder}")

# Relative to the file itself, so that it holds under any --prefix.
file(RELATIVE_PATH headers_from_pkgconfig "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/interlock.pc.in interlock.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/interlock.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
