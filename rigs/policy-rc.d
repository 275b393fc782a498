#!/bin/sh
# Tells a package's maintainer scripts that no service may start.
exit 101
