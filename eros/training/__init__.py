"""What both stages of training share; each has a package of its own below."""

from eros.process import use_huge_pages

use_huge_pages()  # A recipe imports its trainer before it calls `launch`, and importing peft makes a tensor.
