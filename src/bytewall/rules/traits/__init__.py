"""The trait score: how far a file's words resemble what several malware families share."""
