#!/bin/bash
# The same with Debian 12's Go 1.19, whose asmcgocall has no frame, so that frame pointers skip its caller.
GO=/usr/bin/go exec bash "$(dirname "$0")/../go-system-stack/build.sh" "$@"
