"""Importing this tunes the garbage collector. Only HIRE's own programs do so, before their other imports.

By default Python looks for garbage after every 700 new objects, and once more at exit. The libraries that a
controller loads make so many objects that this is a quarter of its start-up.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
