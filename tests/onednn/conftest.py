import importlib.util

# A build without oneDNN has no such steps to test. tests/test_nn.py runs everywhere.
collect_ignore_glob = [] if importlib.util.find_spec("jitfuse._onednn") else ["test_*.py"]
