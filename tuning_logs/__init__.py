"""MetaSchedule records that ship with the package."""
