# What is installed besides the programs, and the .deb that `cpack` makes in the build directory.

# systemd looks in lib/, whatever CMAKE_INSTALL_LIBDIR is.
install(FILES deploy/cubby.service DESTINATION lib/systemd/system)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The Cubby project")
set(CPACK_PACKAGE_DESCRIPTION
    "Runs an agent's commands in isolated sandboxes that start in milliseconds\nand keep their files.")
# Or the package's directories would take the builder's umask.
set(CPACK_PRE_BUILD_SCRIPTS "${PROJECT_BINARY_DIR}/OpenDirectories.cmake")
file(WRITE "${CPACK_PRE_BUILD_SCRIPTS}" [[
execute_process(COMMAND chmod -R u=rwX,go=rX "${CPACK_TEMPORARY_DIRECTORY}" COMMAND_ERROR_IS_FATAL ANY)
]])

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${PROJECT_BINARY_DIR}/unpackaged")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS uidmap)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND "${PROJECT_SOURCE_DIR}/deploy/debian/")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
