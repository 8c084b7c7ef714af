/* What Python calls; _postgres.pyi describes it. All work on rows is done without the GIL. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "csv.h"
#include "decode.h"
#include "encode.h"
#include "gather.h"

#define MOST_RESERVED_BYTES (16 << 20)

/* Columns, with a view of each one's validity, offsets and data. */
struct table {
    size_t width;
    struct column *columns;
    Py_buffer (*views)[3];
};

static void *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

/* `kinds` has a tuple (kind, precision, scale) for each column. Close the table even on failure. */
static bool open_table(struct table *table, PyObject *kinds) {
    size_t width = (size_t)PyList_Size(kinds);
    table->columns = PyMem_Calloc(width + 1, sizeof *table->columns);
    table->views = PyMem_Calloc(width + 1, sizeof *table->views);
    if (!table->columns || !table->views)
        return PyErr_NoMemory();
    table->width = width;
    for (size_t place = 0; place < width; place++) {
        struct column *column = &table->columns[place];
        PyObject *given = PyList_GetItem(kinds, (Py_ssize_t)place);
        int kind;
        if (!given || !PyArg_ParseTuple(given, "iii", &kind, &column->precision, &column->scale))
            return false;
        bool scaled = 0 <= column->scale && column->scale <= 38 && column->precision <= 38;
        if (kind < 0 || kind >= KINDS || !scaled)
            return refuse("no such kind of column");
        column->kind = (enum kind)kind;
    }
    return true;
}

static void close_table(struct table *table) {
    for (size_t place = 0; place < table->width; place++)
        for (int part = 0; part < 3; part++)
            PyBuffer_Release(&table->views[place][part]);
    PyMem_Free(table->columns);
    PyMem_Free(table->views);
}

/* The memory of a buffer that has at least `size` bytes. */
static void *view_of(Py_buffer *view, PyObject *buffer, size_t size, int flags) {
    if (PyObject_GetBuffer(buffer, view, flags))
        return NULL;
    if ((size_t)view->len < size)
        return refuse("a buffer is too short");
    return view->buf ? view->buf : (void *)view; /* an empty one may have no address */
}

static void *allocated(Py_buffer *view, PyObject *allocate, size_t size) {
    PyObject *buffer = PyObject_CallFunction(allocate, "n", (Py_ssize_t)size);
    void *memory = buffer ? view_of(view, buffer, size, PyBUF_WRITABLE) : NULL;
    Py_XDECREF(buffer);
    return memory;
}

static bool allocate_column(struct column *column, Py_buffer *views, PyObject *allocate,
                            size_t rows) {
    size_t bits = (rows + 7) / 8,
           fixed = column->kind == BOOL ? bits : rows * arrow_width(column->kind);
    if (column->size > INT32_MAX)
        return refuse("a column has more than 2 GB");
    if (!(column->valid = allocated(&views[0], allocate, bits)))
        return false;
    memset(column->valid, 0xFF, bits);
    if (!has_offsets(column->kind))
        return (column->data = allocated(&views[2], allocate, fixed));
    return (column->offsets = allocated(&views[1], allocate, fixed + sizeof(int32_t))) &&
           (column->data = allocated(&views[2], allocate, column->size));
}

static PyObject *decoded_column(const struct column *column, Py_buffer *views) {
    PyObject *valid = column->nulls ? views[0].obj : Py_None;
    Py_ssize_t nulls = (Py_ssize_t)column->nulls;
    if (column->unfit)
        Py_RETURN_NONE;
    if (has_offsets(column->kind))
        return Py_BuildValue("[OOO]n", valid, views[1].obj, views[2].obj, nulls);
    return Py_BuildValue("[OO]n", valid, views[2].obj, nulls);
}

static PyObject *decode_table(Py_buffer *content, struct table *table, size_t most, size_t budget,
                              PyObject *allocate) {
    struct extent extent;
    PyThreadState *thread = PyEval_SaveThread();
    bool sound = measure(content->buf, (size_t)content->len, table->columns, table->width, most,
                         budget, &extent);
    PyEval_RestoreThread(thread);
    if (!sound)
        return refuse("the rows are not of their columns' types");
    for (size_t place = 0; place < table->width; place++)
        if (!allocate_column(&table->columns[place], table->views[place], allocate, extent.rows))
            return NULL;

    thread = PyEval_SaveThread();
    fill(content->buf, table->columns, table->width, extent.rows);
    PyEval_RestoreThread(thread);

    PyObject *columns = PyList_New((Py_ssize_t)table->width);
    for (size_t place = 0; columns && place < table->width; place++) {
        PyObject *column = decoded_column(&table->columns[place], table->views[place]);
        if (!column || PyList_SetItem(columns, (Py_ssize_t)place, column))
            Py_CLEAR(columns);
    }
    return Py_BuildValue("nnN", (Py_ssize_t)extent.rows, (Py_ssize_t)extent.bytes, columns);
}

static PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer content;
    Py_ssize_t most, budget;
    PyObject *kinds, *allocate, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "y*O!nnO", &content, &PyList_Type, &kinds, &most, &budget,
                          &allocate))
        return NULL;
    struct table table = {0};
    if (open_table(&table, kinds))
        result = decode_table(&content, &table, (size_t)most, (size_t)budget, allocate);
    close_table(&table);
    PyBuffer_Release(&content);
    return result;
}

/* `array` is (first row, validity, offsets, data). Arrow does not check offsets, so this does. */
static bool view_column(struct column *column, Py_buffer *views, PyObject *array, size_t rows) {
    PyObject *valid, *offsets, *data;
    Py_ssize_t first;
    if (!array || !PyArg_ParseTuple(array, "nOOO", &first, &valid, &offsets, &data))
        return false;
    if (first < 0 || first > INT32_MAX || column->kind > BYTES || column->kind == OID)
        return refuse("no such kind of column");
    column->first = (size_t)first;
    size_t end = column->first + rows, bits = (end + 7) / 8;
    size_t size = column->kind == BOOL ? bits : end * arrow_width(column->kind);
    if (valid != Py_None && !(column->valid = view_of(&views[0], valid, bits, PyBUF_SIMPLE)))
        return false;
    if (column->kind == BYTES) {
        if (!(column->offsets = view_of(&views[1], offsets, size + sizeof(int32_t), PyBUF_SIMPLE)))
            return false;
        bool ordered =
            (uintptr_t)column->offsets % sizeof(int32_t) == 0 && column->offsets[first] >= 0;
        for (size_t row = column->first; ordered && row < end; row++)
            ordered = column->offsets[row] <= column->offsets[row + 1];
        if (!ordered)
            return refuse("a column's offsets are not valid");
        size = (size_t)column->offsets[end];
    }
    return (column->data = view_of(&views[2], data, size, PyBUF_SIMPLE));
}

static PyObject *encode_table(struct table *table, PyObject *arrays, size_t rows) {
    for (size_t place = 0; place < table->width; place++) {
        PyObject *array = PyList_GetItem(arrays, (Py_ssize_t)place);
        if (!view_column(&table->columns[place], table->views[place], array, rows))
            return NULL;
    }
    size_t most = encoded_bytes(table->columns, table->width, rows);
    PyObject *content = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)most);
    if (!content)
        return NULL;
    uint8_t *start = (uint8_t *)PyByteArray_AsString(content);
    PyThreadState *thread = PyEval_SaveThread();
    uint8_t *end = encode(table->columns, table->width, rows, start);
    PyEval_RestoreThread(thread);
    if (!end)
        PyErr_SetString(PyExc_OverflowError, "a date is before any that Postgres has");
    if (!end || PyByteArray_Resize(content, end - start))
        Py_CLEAR(content);
    return content;
}

static PyObject *py_encode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *kinds, *arrays, *result = NULL;
    int rows;
    if (!PyArg_ParseTuple(arguments, "O!O!i", &PyList_Type, &kinds, &PyList_Type, &arrays, &rows))
        return NULL;
    if (rows < 0)
        return refuse("the count of rows is negative");
    struct table table = {0};
    if (open_table(&table, kinds))
        result = encode_table(&table, arrays, (size_t)rows);
    close_table(&table);
    return result;
}

static PyObject *csv_table(Py_buffer *content, struct table *table, PyObject *allocate) {
    size_t length = (size_t)content->len;
    Py_buffer view = {0};
    PyObject *result = NULL;
    uint8_t *start =
        allocated(&view, allocate, csv_binary_bytes(content->buf, length, table->width));
    if (start) {
        PyThreadState *thread = PyEval_SaveThread();
        uint8_t *end = csv_to_binary(content->buf, length, table->columns, table->width, start);
        PyEval_RestoreThread(thread);
        result =
            end ? Py_BuildValue("On", view.obj, (Py_ssize_t)(end - start)) : Py_NewRef(Py_None);
    }
    PyBuffer_Release(&view);
    return result;
}

static PyObject *py_from_csv(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer content;
    PyObject *kinds, *allocate, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "y*O!O", &content, &PyList_Type, &kinds, &allocate))
        return NULL;
    struct table table = {0};
    if (open_table(&table, kinds))
        result = csv_table(&content, &table, allocate);
    close_table(&table);
    PyBuffer_Release(&content);
    return result;
}

static bool resize(PyObject *buffer, struct gathered *got, size_t capacity) {
    if (PyByteArray_Resize(buffer, (Py_ssize_t)capacity))
        return false;
    got->content = PyByteArray_AsString(buffer), got->capacity = capacity;
    return true;
}

static PyObject *py_gather(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long connection, get_copy_data, consume_input, free_memory;
    int socket;
    Py_ssize_t most, size;
    PyObject *buffer;
    if (!PyArg_ParseTuple(arguments, "(KKK)KiYnn", &get_copy_data, &consume_input, &free_memory,
                          &connection, &socket, &buffer, &most, &size))
        return NULL;
    const struct libpq pq = {(void *)connection, socket,
                             (int (*)(void *, char **, int))get_copy_data,
                             (int (*)(void *))consume_input, (void (*)(void *))free_memory};
    struct gathered got = {.length = (size_t)PyByteArray_Size(buffer)};
    /* Room for a usual last message too, so that the buffer need not move. */
    size_t wanted = (size < MOST_RESERVED_BYTES ? (size_t)size : MOST_RESERVED_BYTES) + (1 << 16);
    if (!resize(buffer, &got, got.length < wanted ? wanted : got.length + got.length / 2))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    gather(&pq, &got, (size_t)most, (size_t)size);
    PyEval_RestoreThread(thread);

    if (!resize(buffer, &got, got.length + (got.pending ? got.last : 0))) {
        pq.free(got.pending);
        return NULL;
    }
    if (got.pending)
        keep_pending(&pq, &got);
    return Py_BuildValue("nni", (Py_ssize_t)got.count, (Py_ssize_t)got.last, got.ended);
}

static PyMethodDef functions[] = {
    {"decode", py_decode, METH_VARARGS, NULL},
    {"encode", py_encode, METH_VARARGS, NULL},
    {"from_csv", py_from_csv, METH_VARARGS, NULL},
    {"gather", py_gather, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_postgres",
                                 .m_methods = functions};

__attribute__((visibility("default"))) PyMODINIT_FUNC PyInit__postgres(void) {
    return PyModuleDef_Init(&definition);
}
