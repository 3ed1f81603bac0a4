cubby_folder(SOURCES bundle.cpp collections.cpp form.cpp formats.cpp generator.cpp listing.cpp mock.cpp patterns.cpp
                     replies.cpp request.cpp shape.cpp spec.cpp state.cpp validator.cpp
             USES base document http
             PRIVATE PkgConfig::re2)
