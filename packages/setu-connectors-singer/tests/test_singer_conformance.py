import pytest

import setu
import setu_conformance as kit

TYPES = {
    "int": {"type": "integer"},
    "text": {"type": ["null", "string"]},
    "bool": {"type": "boolean"},
    "decimal": {"type": "number"},
    "date": {"type": "string", "format": "date"},
    "timestamptz": {"type": "string", "format": "date-time"},
}


class TestDistribution(kit.DistributionTests):
    distribution = "setu-connectors-singer"


class TestSingerSource(kit.SourceTests):
    kind = "singer"
    kinds = set(TYPES)

    @pytest.fixture(autouse=True)
    def scripted(self, tap):
        self.tap, self.entries, self.tables = tap, {}, {}

    def options(self, name):
        return {"tap": str(self.tap.program), **self.tap.options}

    def faults(self):
        return [
            ({"tap": str(self.tap.folder / "absent")}, setu.ConfigError),
            ({"tap": str(self.tap.program), "settings": '{"token": "hunter2"}'}, setu.FatalError),
        ]

    def seed(self, table):
        schema = {"properties": {name: TYPES[kind] for name, kind in table.columns.items()}}
        self.entries[table.name] = {
            "stream": table.name,
            "schema": schema,
            "key_properties": table.key,
        }
        self.tables[table.name] = [setu.dump_json(row) for row in table.rows]
        self.tap.set(catalog={"streams": list(self.entries.values())}, tables=self.tables)
