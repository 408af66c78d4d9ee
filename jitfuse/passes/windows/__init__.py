"""The parts of `sliding_windows.py`: finding windows in a view, and summarising them in levels."""
