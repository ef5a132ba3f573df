"""Input past these limits is refused before it is read. Each is far above real use."""

MAX_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 1_000_000_000
MAX_ANNOTATION_BYTES = 2_000_000_000
MAX_SMALL_TEXT_BYTES = 200_000_000  # any annotation file but a COCO one
MAX_FOLDER_DEPTH = 32
MAX_FILES = 5_000_000
MAX_ARCHIVE_BYTES = 200_000_000_000  # unpacked
