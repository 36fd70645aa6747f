/* network.h - a classifier with one hidden layer, as tasks that a CPU or a GPU can run.
 *
 * The tasks of a stage are independent: the CPU runs them in a loop, and network.cu gives each a
 * thread. Every sum has a fixed order, so a run can be repeated bit for bit.
 */
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

enum {
    PIXELS = 28 * 28,
    HIDDEN = 64,
    CLASSES = 10,
    BATCH = 240, /* over all workers */
    UNITS = (PIXELS + 1) + (HIDDEN + 1)
};

/* A row for each input of a layer, and a last one for its biases. */
struct weights {
    float hidden[PIXELS + 1][HIDDEN], output[HIDDEN + 1][CLASSES];
};

struct model {
    struct weights weights, velocity;
};

struct score {
    float loss, correct, images;
};

/* Over the images of a batch. All are floats, so one all-reduce adds up those of every device. */
struct sums {
    struct weights gradient;
    struct score score;
};

/* What the backward pass finds for one image. */
struct trace {
    float hidden[HIDDEN + 1], hidden_error[HIDDEN], output_error[CLASSES], loss, correct;
};

/* All that a device holds. */
struct replica {
    struct model model;
    struct sums sums;
    struct trace traces[BATCH];
};

enum stage {
    TRACE,    /* a task for each image */
    SCORE,    /* one task */
    GRADIENT, /* a task for each of the UNITS */
    UPDATE    /* the same */
};

struct work {
    enum stage stage;
    int tasks;
    struct replica *replica;
    const uint8_t *images, *labels;
    int count; /* of images */
    float rate;
};

ANYWHERE void add_scaled(float *__restrict to, const float *__restrict from, float scale, int count)
{
    for (int i = 0; i < count; i++)
        to[i] += scale * from[i];
}

ANYWHERE float input_of(const uint8_t *image, int unit)
{
    return unit < PIXELS ? (float)image[unit] * (1.0F / 255) : 1;
}

ANYWHERE struct trace trace_image(const struct weights *weights, const uint8_t *image, int label)
{
    struct trace trace = {{0}, {0}, {0}, 0, 0};
    float logits[CLASSES] = {0}, total = 0;
    int best = 0;

    for (int unit = 0; unit <= PIXELS; unit++)
        if (input_of(image, unit) > 0)
            add_scaled(trace.hidden, weights->hidden[unit], input_of(image, unit), HIDDEN);
    trace.hidden[HIDDEN] = 1;
    for (int unit = 0; unit <= HIDDEN; unit++) {
        trace.hidden[unit] = fmaxf(trace.hidden[unit], 0);
        add_scaled(logits, weights->output[unit], trace.hidden[unit], CLASSES);
    }
    for (int c = 0; c < CLASSES; c++)
        best = logits[c] > logits[best] ? c : best;
    for (int c = 0; c < CLASSES; c++)
        total += expf(logits[c] - logits[best]);
    for (int c = 0; c < CLASSES; c++) {
        trace.output_error[c] = expf(logits[c] - logits[best]) / total - (float)(c == label);
        trace.loss += c == label ? logf(total) + logits[best] - logits[c] : 0;
        for (int unit = 0; unit < HIDDEN; unit++)
            if (trace.hidden[unit] > 0)
                trace.hidden_error[unit] += trace.output_error[c] * weights->output[unit][c];
    }
    trace.correct = (float)(best == label);
    return trace;
}

ANYWHERE void sum_scores(const struct work *work)
{
    struct score score = {0, 0, (float)work->count};

    for (int i = 0; i < work->count; i++) {
        score.loss += work->replica->traces[i].loss;
        score.correct += work->replica->traces[i].correct;
    }
    work->replica->sums.score = score;
}

ANYWHERE float *row_of(struct weights *weights, int unit)
{
    return unit <= PIXELS ? weights->hidden[unit] : weights->output[unit - PIXELS - 1];
}

ANYWHERE int width_of(int unit)
{
    return unit <= PIXELS ? HIDDEN : CLASSES;
}

ANYWHERE void sum_gradient(const struct work *work, int unit)
{
    float sum[HIDDEN] = {0};

    for (int i = 0; i < work->count; i++) {
        const struct trace *trace = &work->replica->traces[i];
        float input = input_of(work->images + i * PIXELS, unit);
        if (unit > PIXELS)
            add_scaled(sum, trace->output_error, trace->hidden[unit - PIXELS - 1], CLASSES);
        else if (input > 0)
            add_scaled(sum, trace->hidden_error, input, HIDDEN);
    }
    for (int i = 0; i < width_of(unit); i++)
        row_of(&work->replica->sums.gradient, unit)[i] = sum[i];
}

/* Gradient descent with momentum, on the mean over all images of the step. */
ANYWHERE void update(struct replica *replica, int unit, float rate)
{
    const float *gradient = row_of(&replica->sums.gradient, unit);
    float *velocity = row_of(&replica->model.velocity, unit);

    for (int i = 0; i < width_of(unit); i++) {
        velocity[i] = 0.9F * velocity[i] + gradient[i] / replica->sums.score.images;
        row_of(&replica->model.weights, unit)[i] -= rate * velocity[i];
    }
}

ANYWHERE void run_task(const struct work *work, int task)
{
    if (work->stage == TRACE)
        work->replica->traces[task] = trace_image(&work->replica->model.weights,
                                                  work->images + task * PIXELS, work->labels[task]);
    else if (work->stage == SCORE)
        sum_scores(work);
    else if (work->stage == GRADIENT)
        sum_gradient(work, task);
    else
        update(work->replica, task, work->rate);
}

/* Queue the tasks on a GPU. Returns NULL, or why it failed. A build without nvcc lacks it. */
#ifdef __cplusplus
extern "C"
#endif
    __attribute__((weak)) const char *
    run_on_gpu(struct work work, int device, void *stream);
