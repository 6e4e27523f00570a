"""A writer for each format of output. `registry` lists them, and says how to add one."""
