"""All that knows of the formats that earlier releases stored."""
