"""A class that pickles from 0.1.0 name. `matching.upgrade` reads them."""


class Alignment:
    _count: int
    _first_delay: int
