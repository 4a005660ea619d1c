#!/bin/bash
# The same with Debian 12's Go 1.19, whose function table has the older layout.
GO=/usr/bin/go exec bash "$(dirname "$0")/../go-inlined/build.sh" "$@"
