"""Keeps the bytes of files, once for each owner, apart from the events that refer to them.

Theory of operation
-------------------
An event is stored with each file's SHA-256 **digest** in place of its bytes, and gets them back when it is
read (references.py). That holds for a checkpoint too, in whatever form a framework wrote the file. So no
adapter and no protocol knows of this folder.

A **file** is a row for an owner and a digest (rows.py). It names a **blob**: the bytes, in the database or in
an object store (blobs.py). A **use** is a row that says that a session refers to the file. It is committed
with the event that does so. A file is freed when it has no use, unless it is an upload that has yet to
expire.

Three rules leave no race, and leave no blob behind after a crash:

- A blob's key is random, and is never used again. So to delete a blob cannot harm a later copy of its file.
- A blob that no file names is **loose**: it has a row that says when to delete it. That row is written before
  the bytes, and goes in the commit that adds the file. The commit that frees the file writes it again.
- A new use and the freeing of a file both lock the file's row. If the file went first, the transaction of the
  use raises `Missing`. Its writer still has the bytes, so it stores them and tries again.
"""
