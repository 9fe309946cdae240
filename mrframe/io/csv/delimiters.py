"""Find the character that makes a table of a CSV file's first lines."""

from mrframe.errors import InputError, option
from mrframe.io.csv.headers import has_word_above_values
from mrframe.io.csv.layout import CsvOptions
from mrframe.io.csv.sample import first_records, usual_width
from mrframe.io.files import File
from mrframe.io.kinds import plain_name

DELIMITERS = ",\t;|"


def find_delimiter(file: File, lines: list[str], skipped: int, options: CsvOptions) -> str:
    """The one that cuts the most records into one number of fields, if that is several."""
    scores = {}
    for delimiter in DELIMITERS:
        if delimiter in (options.quote, options.escape) or not any(
            delimiter in line for line in lines
        ):
            continue
        records = first_records(lines, skipped, delimiter, options)
        if not (several := [record for record in records if len(record.cells) > 1]):
            continue
        width = usual_width(several)
        if options.names and len(options.names) not in range(several[0].reach, width + 1):
            width = len(options.names)
        table = [record for record in several if record.reach <= width <= len(record.cells) + 1]
        proven = bool(table) and has_word_above_values(table[0], table[1:])
        single = len(records[0].cells) == 1 and not proven and 2 * len(table) <= len(records)
        if single or not table:
            continue  # one column, whose text has this character in places
        # A quote that is left inside a cell was no field's start: the mark of a wrong delimiter.
        cells = [cell for record in table[:10] for cell in record.cells]
        stray = sum(f"{other}{options.quote}" in cell for other in DELIMITERS for cell in cells)
        exact = sum(len(record.cells) == width for record in table)
        scores[delimiter] = (exact / len(records), proven, -stray)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if "\t" in best and plain_name(file.path).endswith((".tsv", ".tab")):
        return "\t"
    if len(best) > 1:
        either = " or ".join(map(repr, best))
        raise InputError(f"{file.path} could be separated by {either}; give {option('delimiter')}")
    return best[0] if best else ","
