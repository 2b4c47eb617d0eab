"""From what npu-smi printed on a real host to a live twin of that host."""

from npucli.faces.clone.twin import Clone, read_clone, read_clone_file

__all__ = ["Clone", "read_clone", "read_clone_file"]
