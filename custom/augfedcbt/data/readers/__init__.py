"""One reader for each kind of file that `augfedcbt import` takes."""
