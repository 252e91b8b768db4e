"""Up to format 5, only the page itself recorded that it was written with `--texts none`."""

from star_dist.storage import Location


def had_no_texts(report: Location) -> bool:
    return report.is_file() and b'name="texts" content="none"' in report.read_bytes()[:500]
