"""Where the core and the tracking meet: one study, from its plan to its last upload."""
