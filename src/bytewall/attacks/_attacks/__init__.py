"""Private: edited bytes exist only in here, in the suite that scores them, and in a training batch."""
