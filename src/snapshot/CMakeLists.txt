cubby_folder(SOURCES archive.cpp attributes.cpp capture.cpp diff.cpp export_file.cpp folder.cpp layer.cpp
                     layer_cache.cpp links.cpp manifest.cpp memory_cache.cpp merge.cpp oci_export.cpp patch.cpp placer.cpp plain_directory.cpp
             USES base tree wire store image
             PRIVATE PkgConfig::git2 z)
