"""Following what users do to their modules and parts, so that nobody has to know of the compiler."""
