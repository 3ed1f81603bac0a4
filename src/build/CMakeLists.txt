foreach(language node python)
  set(script "${CMAKE_CURRENT_SOURCE_DIR}/dependencies/${language}.sh")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${script}")
  file(READ "${script}" SCRIPT_FOR_${language})
endforeach()
configure_file(dependencies/scripts.cpp.in scripts.cpp @ONLY)

cubby_folder(SOURCES everyday_user.cpp feed.cpp import.cpp layers.cpp library.cpp pull.cpp step.cpp
                     template_steps.cpp trees.cpp ways.cpp
                     dependencies/install.cpp dependencies/node.cpp dependencies/python.cpp dependencies/recipe.cpp
                     dockerfile/builder.cpp dockerfile/copy.cpp dockerfile/run.cpp dockerfile/stage.cpp
                     dockerfile/syntax.cpp dockerfile/words.cpp
                     "${CMAKE_CURRENT_BINARY_DIR}/scripts.cpp"
             USES base tree async wire store guest gateway image isolation snapshot sandbox
             PRIVATE tomlplusplus::tomlplusplus)
