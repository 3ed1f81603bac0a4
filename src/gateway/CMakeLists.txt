cubby_folder(SOURCES credentials.cpp dialer.cpp dns.cpp gate.cpp ingress.cpp keyring.cpp loopback.cpp memory.cpp opening.cpp
                     passage.cpp policy.cpp proxies.cpp reach.cpp resolver.cpp rule.cpp tap.cpp ticket.cpp
             USES base async wire http crypto store replay)
