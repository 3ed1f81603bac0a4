#!/bin/bash
# Prints one line for each thing that differs from run to run.
echo "random $RANDOM $RANDOM $SRANDOM"
echo "pid $$ $PPID $(sh -c 'echo $$')"
echo "time $(date +%s.%N)"
echo "mktemp $(mktemp)"
echo "shuf $(shuf -i 1-30 | tr '\n' ' ')"
echo "urandom $(head -c 16 /dev/urandom | od -An -tx8)"
echo "device $(od -An -N16 -tx8 </dev/random)"
echo "uuid $(cat /proc/sys/kernel/random/uuid)"
echo "machine $(uname -n) $(cat /etc/machine-id /proc/sys/kernel/random/boot_id | tr '\n' ' ')"
