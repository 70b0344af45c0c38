from .reader import open_recording as open_recording
from .writer import Recorder as Recorder
