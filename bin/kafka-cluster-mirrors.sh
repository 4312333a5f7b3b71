#!/bin/sh
# KIP-1279's name for `doppel mirror`. It runs the doppel in its own folder, or else the one on the PATH.
doppel=$(dirname -- "$0")/doppel
if [ ! -f "$doppel" ] || [ ! -x "$doppel" ]; then
    doppel=$(command -v doppel) || {
        echo "error: doppel is neither beside this script nor on the PATH; put it in one of them" >&2
        exit 1
    }
fi
exec "$doppel" mirror "$@"
