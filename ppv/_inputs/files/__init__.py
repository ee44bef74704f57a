"""Opening files, for `ppv.read` and the command line alike."""
