"""Find the fine categories inside coarsely labelled texts.

The public interface is the ``star-dist`` command. Every module in this package is internal.
"""

__all__: list[str] = []
