/* The control loop for reactor.py. Standard input stands in for the sensors, and standard output for the coolant. */
#include <stdio.h>

#include "controller.h"

int main(void) {
    float sensors[CONTROLLER_OBSERVATION_SIZE], coolant[CONTROLLER_ACTION_SIZE];
    while (scanf("%f %f", &sensors[0], &sensors[1]) == 2) {
        if (controller_act(sensors, coolant)) coolant[0] = 270; /* a sensor has failed: cool as hard as possible */
        printf("%.9g\n", (double)coolant[0]);
        fflush(stdout);
    }
    return 0;
}
