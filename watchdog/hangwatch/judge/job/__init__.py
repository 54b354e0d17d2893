"""Who is who in a job: roles, ranks, groups and units."""
