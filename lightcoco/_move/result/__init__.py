"""The file that holds moved containers. It has pickles in it, and no promise across releases.

survey.py walks the containers with numbering.py, writer.py writes them in the form that layout.py describes, and
reader.py makes their stand-ins.
"""
