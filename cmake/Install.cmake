# Installs the library with its headers, its CMake package and its pkg-config
# file. All of them keep working if the prefix is moved.

include(CMakePackageConfigHelpers)

install(TARGETS switchml EXPORT switchml)
install(DIRECTORY include/switchml TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

# No dependency shows in the public headers, so the exports are the whole package.
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/switchml")
install(EXPORT switchml NAMESPACE switchml:: FILE switchmlConfig.cmake
        DESTINATION "${package_dir}")
write_basic_package_version_file(switchmlConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/switchmlConfigVersion.cmake" DESTINATION "${package_dir}")

file(RELATIVE_PATH pkgconfig_to_include
     "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/switchml.pc.in switchml.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/switchml.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

include(cmake/Wheel.cmake)
