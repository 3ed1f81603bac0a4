cubby_folder(SOURCES arrivals.cpp commons.cpp common_items.cpp contents.cpp departures.cpp kubernetes.cpp link.cpp listing.cpp
                     members.cpp node.cpp parcel.cpp peer_calls.cpp quotas.cpp remote.cpp routing.cpp setup.cpp summary.cpp
                     unrecorded.cpp uploads.cpp
             USES base async document wire http crypto fetch store bucket gateway image isolation snapshot sandbox build engine)
