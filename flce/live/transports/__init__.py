"""What carries the messages: processes on this machine, or Flower's SuperLink."""
