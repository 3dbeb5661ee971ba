"""What fakesnow lacks, around what it has: blocks, procedures, tasks, streams and stage commands.

Every statement that reads or writes a table goes to fakesnow as it was exported. The rest is
our own reading of Snowflake's manual, so it proves the scripts' logic and not their acceptance.
"""

import re
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

from tests.export.scripts import body_of, concatenated, split

_CONTROL = re.compile(r"(IF \(.*\) THEN|WHILE \(.*\) DO|ELSE)\n\s*")
_LAST_RESULT = "TABLE(RESULT_SCAN(LAST_QUERY_ID()))"


def _quoted(value):
    return (
        "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
        if isinstance(value, str)
        else str(value)
    )


def _lines(text):
    """Yield a block's statements, with the openings of its branches and loops as lines."""
    for statement in split(text):
        while opening := _CONTROL.match(statement):
            yield opening[1]
            statement = statement[opening.end() :]
        yield statement


def _nested(lines):
    """Return the statements up to the end of a branch or loop, and the line that ended it."""
    found = []
    for line in lines:
        if line in ("END IF", "END WHILE", "ELSE"):
            return found, line
        if _CONTROL.match(f"{line}\n"):
            then, ending = _nested(lines)
            line = (line, then, _nested(lines)[0] if ending == "ELSE" else [])
        found.append(line)
    return found, None


class Account:
    def __init__(self, cursor):
        self._cursor = cursor
        self.files, self.executed, self._in_transaction = {}, [], False
        self._procedures, self._tasks, self._streams = {}, {}, {}
        self._run, self._retention, self._stale = {}, {}, set()

    def sql(self, statement):
        return self._cursor.execute(statement).fetchall()

    def deploy(self, script):
        for statement in split(script):
            name = re.search(r'"(.*?)"|$', statement)[1]
            if statement.startswith("CREATE OR REPLACE PROCEDURE"):
                self._procedures[name] = statement
            elif statement.startswith("CREATE OR REPLACE TASK"):
                self._tasks[name] = statement
            elif statement.startswith("CREATE STREAM"):
                self._streams[name] = re.search(r"ON TABLE (\S+)", statement)[1]
                self.sql(f'CREATE TABLE IF NOT EXISTS "{name}" (logical_date STRING)')
            elif statement.startswith("EXECUTE IMMEDIATE"):
                self._block(body_of(statement), {})
            elif days := re.search(r"SET MAX_DATA_EXTENSION_TIME_IN_DAYS = (\d+)", statement):
                self._retention[f'"{name}"'] = int(days[1])
            elif statement.startswith("COPY INTO @"):
                self.files[statement.split()[2]] = body_of(statement)
            elif statement.startswith("SET sl_home = "):
                home = self.sql(f"SELECT {statement.partition(' = ')[2]}")[0][0]
            elif statement == "USE SCHEMA IDENTIFIER($sl_home)":
                self.sql(f"USE SCHEMA {home}")
            elif not statement.startswith(("ALTER TASK", "CREATE STAGE")):
                self.sql(statement)

    def pass_days(self, days):
        """Let time pass. A stream that holds rows goes stale once its table forgets them."""
        for stream, table in self._streams.items():
            if days > self._retention.get(table, 14) and self.sql(f'SELECT 1 FROM "{stream}"'):
                self._stale.add(stream)

    def is_due(self, root):
        if any(stream.startswith(f"{root}$") for stream in self._stale):
            return "stale"
        condition = re.search(r"\n  WHEN (.*?)\nAS ", self._tasks[root], re.DOTALL)[1]
        has_data = r"SYSTEM\$STREAM_HAS_DATA\('(.*?)'\)"
        return self._value(re.sub(has_data, r"(SELECT COUNT(*) > 0 FROM \1)", condition), {})

    def run_graph(self, root, tick):
        self._run = {"RUN_GROUP_ID": uuid.uuid4().hex, "ORIGINAL_SCHEDULED_TIMESTAMP": tick}
        for task in self._tasks:
            if task.split("$")[0] == root and (body := body_of(self._tasks[task])):
                self._block(body, {})

    def call(self, procedure, *arguments):
        statement = self._procedures[procedure.strip('"')]
        if "LANGUAGE SQL" in statement:
            bounds = dict(zip(("sl_start_date", "sl_end_date"), arguments, strict=True))
            return self._block(body_of(statement), bounds)
        imported = re.search(r"IMPORTS = \('(.*?)'\)", statement)
        module, _, handler = re.search(r"HANDLER = '(.*?)'", statement)[1].rpartition(".")
        assert module == (Path(imported[1]).stem if imported else "")
        exec(self.files[imported[1]] if imported else body_of(statement), scope := {})
        return scope[handler](SimpleNamespace(call=self.call), *arguments)

    def _block(self, text, variables):
        declarations, _, rest = text.partition("\nBEGIN\n")
        variables |= dict(re.findall(r"(\w+) EXCEPTION \(-\d+, (.*)\);", declarations))
        lines = _lines(re.split(r"\n(?:EXCEPTION|END;)\n", rest)[0])
        try:
            self._statements(_nested(lines)[0], variables)
        except Exception:
            if "WHEN OTHER THEN\n    ROLLBACK;" in rest:
                self._transaction("ROLLBACK")
            raise

    def _statements(self, statements, variables):
        for statement in statements:
            if isinstance(statement, str):
                self._statement(statement, variables)
                continue
            opening, then, otherwise = statement
            condition = opening[opening.index("(") : opening.rindex(")") + 1]
            if opening.startswith("IF"):
                self._statements(
                    then if self._value(condition, variables) else otherwise, variables
                )
            while opening.startswith("WHILE") and self._value(condition, variables):
                self._statements(then, variables)

    def _statement(self, statement, variables):
        if statement.startswith("sl_statement := "):
            text = statement.partition(" := ")[2]
            variables["sl_statement"] = concatenated(text, lambda e: str(self._value(e, variables)))
        elif assignment := re.fullmatch(r"(\w+) := (.*)", statement, re.DOTALL):
            variables[assignment[1]] = self._value(assignment[2], variables)
        elif statement == "EXECUTE IMMEDIATE :sl_statement":
            self.executed.append(variables["sl_statement"])
            self._command(variables["sl_statement"])
        elif statement.startswith("RAISE "):
            raise RuntimeError(variables[statement[6:]])
        elif call := re.fullmatch(r"CALL (\S+?)\((.*)\)(?: INTO :(\w+))?", statement):
            arguments = (variables[each[1:]] for each in call[2].split(", "))
            variables[call[3]] = self.call(call[1], *arguments)
        else:
            self._command(self._bound(statement, variables, ":"))

    def _bound(self, sql, variables, sign):
        sql = re.sub(
            r"SYSTEM\$TASK_RUNTIME_INFO\('CURRENT_TASK_GRAPH_(\w+)'\)",
            lambda found: _quoted(self._run[found[1]]),
            sql.replace(_LAST_RESULT, "last_result"),
        )
        return re.sub(rf"{sign}\b(sl_\w+)", lambda found: _quoted(variables[found[1]]), sql)

    def _value(self, expression, variables):
        sign = ":" if expression.startswith("(SELECT") else ""
        return self.sql(f"SELECT {self._bound(expression, variables, sign)}")[0][0]

    def _remember(self, values):
        self.sql('CREATE OR REPLACE TABLE last_result ("name" STRING, "stale" STRING)')
        for value in values:
            self.sql(
                f"INSERT INTO last_result SELECT {_quoted(value)}, '{str(value in self._stale).lower()}'"
            )

    def _command(self, statement):
        if statement.startswith("CREATE OR REPLACE TEMPORARY FILE FORMAT"):
            self._file_format = statement
            return None
        if "METADATA$FILE_ROW_NUMBER = 1" in statement:
            return self._first_rows(statement)
        if statement.startswith("SHOW STREAMS"):
            return self._remember([statement.split("'")[1]])
        if renewed := re.match(r'CREATE OR REPLACE STREAM "(.*?)" ON TABLE (\S+)', statement):
            self._stale.discard(renewed[1])
            rows = f"SELECT * FROM {renewed[2]} WHERE {'SHOW_INITIAL_ROWS = TRUE' in statement}"
            return self.sql(f'CREATE OR REPLACE TABLE "{renewed[1]}" AS {rows}')
        if statement.startswith(("LIST ", "REMOVE ", "COPY ")):
            return self._on_stage(statement)
        if statement in ("BEGIN TRANSACTION", "COMMIT", "ROLLBACK"):
            return self._transaction(statement)
        # DDL commits on Snowflake, and fakesnow cannot run a MERGE inside a transaction.
        if statement.startswith(("CREATE ", "ALTER ", "DROP ", "MERGE ")):
            self._transaction("COMMIT")
        self.sql(statement)
        for stream, table in self._streams.items():
            if statement.startswith(f"INSERT INTO {table} "):
                self.sql(statement.replace(table, f'"{stream}"'))
            elif f'FROM "{stream}"' in statement:
                self.sql(f'DELETE FROM "{stream}"')
        return None

    def _transaction(self, statement):
        """Snowflake ignores a second BEGIN, and an end with no transaction."""
        if self._in_transaction != (statement == "BEGIN TRANSACTION"):
            self._in_transaction = not self._in_transaction
            self.sql(statement)

    def _first_rows(self, statement):
        """Answer a query of the first row of each staged CSV file."""
        head, place = statement.split("\nFROM ")
        pattern = concatenated(re.search(r"PATTERN => ('.*')\)", place)[1], None)
        delimiter = re.search(r"FIELD_DELIMITER = '(.)'", self._file_format)[1]
        skipped = int(re.search(r"SKIP_HEADER = (\d+)", self._file_format)[1])
        width, rows = head.count("$"), []
        for path, content in self.files.items():
            if path.startswith(place.split()[0]) and re.fullmatch(pattern, path[1:]):
                fields = content.splitlines()[skipped].split(delimiter) + [""] * width
                rows.append(
                    "SELECT " + ", ".join(f"{_quoted(fields[n])} AS c{n + 1}" for n in range(width))
                )
        self.sql(f"{head.replace('$', 'c')} FROM ({' UNION ALL '.join(rows)})")

    def _on_stage(self, statement):
        *destination, source = re.findall(r"@[\w./-]+", statement)
        written = re.search(r" PATTERN = ('.*?')(?=\s|$)", statement)
        pattern = concatenated(written[1], None) if written else ".*"
        paths = [p for p in self.files if p.startswith(source) and re.fullmatch(pattern, p[1:])]
        if statement.startswith("LIST"):
            self._remember(paths)
        for path in paths:
            if statement.startswith("REMOVE"):
                del self.files[path]
            elif statement.startswith("COPY FILES"):
                self.files[destination[0] + path.removeprefix(source)] = self.files[path]
            elif statement.startswith("COPY INTO"):
                self._copy(statement, self.files[path])

    def _copy(self, statement, content):
        """Hand one CSV file to fakesnow, which matches no column by name: its header lists them."""
        table = statement.split()[2]
        delimiter = re.search(r"FIELD_DELIMITER = '(.)'", statement)[1]
        by_name = "PARSE_HEADER = TRUE" in statement.upper() and "MATCH_BY_COLUMN_NAME" in statement
        columns = f"({content.splitlines()[0].replace(delimiter, ', ')})" if by_name else ""
        skipped = re.search(r"SKIP_HEADER = (\d+)", statement)
        assert not (by_name and skipped), "Snowflake refuses PARSE_HEADER with SKIP_HEADER."
        options = f"TYPE = CSV FIELD_DELIMITER = '{delimiter}' SKIP_HEADER = {skipped[1] if skipped else int(by_name)}"
        stage = f"s{uuid.uuid4().hex}"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "rows.csv").write_text(content)
            self.sql(f"CREATE STAGE {stage}")
            self.sql(f"PUT 'file://{folder}/rows.csv' @{stage}")
            self.sql(f"COPY INTO {table} {columns} FROM @{stage} FILE_FORMAT = ({options})")
