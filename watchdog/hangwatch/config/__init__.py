"""The options, and where their values come from: flags, variables and TOML files."""
