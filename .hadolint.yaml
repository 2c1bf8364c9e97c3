ignored:
  - DL3008  # Debian removes a package's old version at each security update, so a pin would soon break the build.
