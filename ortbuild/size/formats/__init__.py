"""Turn what the readers in `ortbuild.binary` return into an `Image`."""
